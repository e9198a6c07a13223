"""What moderators see and do: the queues, a meme with its verdict, voting, and the banks' entries."""
