output "queue_url" {
  description = "For the setting queue.url."
  value       = aws_sqs_queue.notices.url
}

output "group_tag" {
  description = "For the setting queue.group_tag, and for each Auto Scaling group of the cluster."
  value       = "drainlock/cluster=${var.cluster_name}"
}
