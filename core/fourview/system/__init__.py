"""What any job needs of this machine: cores, threads, a cache folder, progress and retries."""
