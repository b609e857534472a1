"""What kernels are made with: the verbs, the event loop, and shared arithmetic."""
