"""The estimators that `hdphmt` exports."""
