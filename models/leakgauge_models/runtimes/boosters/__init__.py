"""The own models of XGBoost, LightGBM and CatBoost. A library is imported only for its own."""
