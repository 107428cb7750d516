"""The tuner. Import its parts by name: `database` needs only the standard library."""
