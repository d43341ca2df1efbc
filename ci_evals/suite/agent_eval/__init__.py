"""The experiments of an @vercel/agent-eval project, as ours."""
