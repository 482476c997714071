"""The yearly outlier review of a closed period. It is separate from the monthly incidents."""
