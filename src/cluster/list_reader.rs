//! Parses the reply to a list as it arrives.

use bytes::{Buf, BytesMut};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::objects::Metadata;
use super::{LARGEST_OBJECT, garbled, unavailable};
use crate::engine::objects::ApiError;

/// Enough for some 20,000 pods in one reply.
const LARGEST_LIST: usize = 256 << 20;
/// An object that has not arrived whole is parsed again, so several are read ahead.
const READ_AHEAD: usize = 512 << 10;

/// Walks the outer object of a list as it arrives, and has serde parse each value in it. serde
/// alone needs either the whole reply or a thread to block.
pub struct ListReader {
    /// `None` once the body has ended.
    body: Option<Limited<Body>>,
    unread: BytesMut,
}

impl ListReader {
    pub fn new(body: Body) -> ListReader {
        ListReader {
            body: Some(Limited::new(body, LARGEST_LIST)),
            unread: BytesMut::new(),
        }
    }

    /// Hands each item to `take`, and returns the list's own metadata.
    pub async fn read<T: DeserializeOwned>(
        mut self,
        mut take: impl FnMut(T),
    ) -> Result<Metadata, ApiError> {
        let mut metadata = None;
        self.expect(b'{').await?;
        loop {
            let key: String = self.value().await?;
            self.expect(b':').await?;
            if key == "metadata" {
                metadata = Some(self.value().await?);
            } else if key != "items" {
                self.value::<IgnoredAny>().await?;
            } else if self.skip(b'[').await? {
                self.items(&mut take).await?;
            } else {
                // Go writes an empty list as null.
                self.value::<()>().await?;
            }
            if !self.skip(b',').await? {
                break;
            }
        }
        self.expect(b'}').await?;
        // A body that is dropped before its end resets its stream.
        while self.body.is_some() {
            self.unread.clear();
            self.fill(1).await?;
        }
        metadata.ok_or_else(|| garbled("the list has no metadata"))
    }

    async fn items<T: DeserializeOwned>(
        &mut self,
        take: &mut impl FnMut(T),
    ) -> Result<(), ApiError> {
        if self.skip(b']').await? {
            return Ok(());
        }
        loop {
            take(self.value().await?);
            if !self.skip(b',').await? {
                return self.expect(b']').await;
            }
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.unread).into_iter();
            let parsed = values.next();
            let length = values.byte_offset();
            let is_final = self.body.is_none() || self.unread.len() > LARGEST_OBJECT;
            match parsed {
                // A number that ends with the buffer may have more digits to come.
                Some(Ok(value)) if length < self.unread.len() => {
                    self.unread.advance(length);
                    return Ok(value);
                }
                // serde does not call every cut an early end, so no error counts before the last.
                Some(Err(error)) if is_final => return Err(garbled(error)),
                _ if is_final => return Err(garbled("it ends early")),
                _ => {}
            }
            let wanted = (self.unread.len() * 2).clamp(READ_AHEAD, LARGEST_OBJECT + 1);
            self.fill(wanted).await?;
        }
    }

    /// Skips white space, and then `symbol` if that comes next. Returns whether it did.
    async fn skip(&mut self, symbol: u8) -> Result<bool, ApiError> {
        loop {
            let space = self.unread.len() - self.unread.trim_ascii_start().len();
            self.unread.advance(space);
            if !self.unread.is_empty() || self.body.is_none() {
                let is_next = self.unread.first() == Some(&symbol);
                self.unread.advance(usize::from(is_next));
                return Ok(is_next);
            }
            self.fill(1).await?;
        }
    }

    async fn expect(&mut self, symbol: u8) -> Result<(), ApiError> {
        if self.skip(symbol).await? {
            return Ok(());
        }
        Err(garbled(format!("expected `{}`", char::from(symbol))))
    }

    /// Reads until `length` bytes are unread, or the body has ended.
    async fn fill(&mut self, length: usize) -> Result<(), ApiError> {
        while self.unread.len() < length
            && let Some(body) = &mut self.body
        {
            match body.frame().await {
                None => self.body = None,
                Some(Err(error)) => return Err(unavailable(&*error)),
                Some(Ok(frame)) => {
                    let data = frame.into_data().unwrap_or_default();
                    self.unread.extend_from_slice(&data);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::seeded;

    /// The items and the version of a list, of which the first `arrived` bytes come on their own.
    fn read(text: &str, arrived: usize) -> Result<(Vec<Value>, String), ApiError> {
        let (first, rest) = text.as_bytes().split_at(arrived.min(text.len()));
        let mut reader = ListReader::new(rest.to_vec().into());
        reader.unread.extend_from_slice(first);
        let mut items = Vec::new();
        let metadata = reader.read(|item| items.push(item)).now_or_never();
        Ok((items, metadata.unwrap()?.resource_version))
    }

    #[test]
    fn only_an_empty_array_or_null_is_an_empty_list() {
        let items = |items| read(&format!(r#"{{"metadata": {{}}, "items": {items}}}"#), 0);
        assert_eq!(items("[ ]"), Ok(Default::default()));
        assert_eq!(items("null"), Ok(Default::default()));
        assert!(items("7").is_err());
        assert!(read(r#"{"items": []}"#, 0).is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_reads_the_same_however_it_arrives_and_never_if_cut(
            text in "[\\]\\[{},:\"\\\\é ]{0,9}",
            cut in 0..200usize,
        ) {
            let items = vec![json!({"a": text, "b": -1.5}), json!({})];
            let list = json!({"count": -12.5, "items": items, "metadata": {"resourceVersion": "7"}});
            let list = format!("{list:#}");
            prop_assert_eq!(read(&list, cut), Ok((items, "7".into())));
            if let Some(part) = list.get(..cut).filter(|part| *part != list) {
                prop_assert!(read(part, 0).is_err());
            }
        }
    }
}
