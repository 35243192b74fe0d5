"""Prompt tuning on a frozen point encoder and text tower, and the alignment that makes that pair."""
