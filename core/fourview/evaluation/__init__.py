"""Judge scores against outcomes. Nothing here needs torch."""
