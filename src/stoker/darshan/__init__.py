"""The public name of the reader of Darshan logs."""
