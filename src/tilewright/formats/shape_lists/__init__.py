"""Lists of the products that a program called: the logs of libraries, and tables of sizes."""
