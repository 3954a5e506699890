# Stands in for aws_eks_node_group: a new name replaces it, a new size updates it in place,
# and its ARN is unknown until it exists.

variable "name" {
  type = string
}

variable "labels" {
  type = map(string)
}

variable "size" {
  type = number
}

variable "broken" {
  type = bool
}

resource "terraform_data" "group" {
  count = 1

  triggers_replace = var.name
  input            = { labels = var.labels, size = var.size }

  provisioner "local-exec" {
    command = var.broken ? "false" : "true"
  }

  lifecycle {
    create_before_destroy = true
  }
}

output "node_group_arn" {
  value = try("arn:aws:eks:us-west-2:123456789012:nodegroup/demo/${var.name}/${terraform_data.group[0].id}", null)
}

output "node_group_labels" {
  value = try(terraform_data.group[0].input.labels, {})
}
