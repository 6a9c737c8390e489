import torch


def fit(x, y):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    adam = torch.optim.Adam(net.parameters(), 0.1)
    for _ in range(30):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y)).backward()
        adam.step()
    return net
