variable "cluster_name" {
  description = "Names the queue and the rules, and is the value of the groups' tag drainlock/cluster."
  type        = string
  nullable    = false

  validation {
    # A rule's name may have 64 characters.
    condition     = can(regex("^[A-Za-z0-9_-]{1,40}$", var.cluster_name))
    error_message = "Use up to 40 letters, digits, hyphens and underscores."
  }
}

variable "role_name" {
  description = "The name, not the ARN, of the IAM role of the service account drainlock-queue."
  type        = string
  nullable    = false
}
