"""Sound to speech, transcripts and voice features."""
