"""Too few cores, and too little memory."""
