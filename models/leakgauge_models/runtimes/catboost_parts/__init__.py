"""What is needed to read and clone a CatBoost model, whether alone or inside an estimator."""
