"""Tables, matrices and saved counts as users keep them, for the library and the command line alike."""
