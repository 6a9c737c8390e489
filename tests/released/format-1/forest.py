from sklearn.ensemble import RandomForestClassifier


def fit(x, y, seed):
    return RandomForestClassifier(3, random_state=seed).fit(x.reshape(len(x), -1), y)
