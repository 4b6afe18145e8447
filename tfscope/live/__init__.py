"""Record live processes: run the collectors and write what they yield to the store."""
