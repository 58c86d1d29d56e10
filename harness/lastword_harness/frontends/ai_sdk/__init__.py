"""The Vercel AI SDK's `useChat`, in versions 6 and 7."""
