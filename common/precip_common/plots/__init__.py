"""Pictures of rain."""
