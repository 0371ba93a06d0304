"""`--buffer`: the job writes to local storage, and the real folder follows in the same order."""
