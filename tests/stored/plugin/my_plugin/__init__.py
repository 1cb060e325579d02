from . import classifier, stop_model, task  # importing a module registers what is in it
