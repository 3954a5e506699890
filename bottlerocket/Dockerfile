# The image that `make dist` builds without Docker. From the top of the checkout:
#   docker buildx build --file bottlerocket/Dockerfile --platform linux/amd64,linux/arm64 .
FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY . .
# Without --target, the flag would reach the procedural macros too, which cannot be static.
RUN target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$target" && \
    cp "target/$target/release/drainlock" /drainlock

FROM scratch
COPY --from=build /drainlock /usr/bin/drainlock
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY LICENSE /usr/share/licenses/drainlock/LICENSE
USER 0
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/drainlock"]
