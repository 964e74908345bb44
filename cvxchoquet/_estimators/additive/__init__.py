"""The additive model of k-ary capacities: its terms, and how their penalties are chosen."""
