variable "autoscaling_group_name" {
  description = "A self-managed group, or the Auto Scaling group behind an EKS managed node group."
  type        = string
  nullable    = false
}

variable "node_role_name" {
  description = "The name, not the ARN, of the nodes' IAM role."
  type        = string
  nullable    = false
}
