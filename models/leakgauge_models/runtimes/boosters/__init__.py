"""The own models of XGBoost and LightGBM. Each library is imported only for a model of its own."""
