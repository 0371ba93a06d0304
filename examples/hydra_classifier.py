"""Trains linear_classifier.py with `data` and `rate` from Hydra. It knows nothing of Stoker."""

import hydra
from hydra.core.hydra_config import HydraConfig
from linear_classifier import train


@hydra.main(version_base=None)
def main(config):
    return train(config.data, HydraConfig.get().runtime.output_dir, config.rate)


if __name__ == "__main__":
    main()
