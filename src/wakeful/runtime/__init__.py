"""The runtime: it joins the rules to the store, the agents and the clock."""
