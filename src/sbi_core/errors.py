"""The errors that a user can cause and fix. Each message names the cause and the way out."""


class SbiError(ValueError):
    """Something is wrong with the model, the data or the request."""


class ModelError(SbiError):
    """A node is ill-defined, or the model does not suit the method."""


class ObservationError(SbiError):
    """The bound values do not fit the model."""


class OutOfRangeError(ObservationError):
    """The observation lies far beyond every simulation."""


class SimulationError(SbiError):
    """The simulator gave nothing to learn from."""


class InferenceError(SbiError):
    """Training or sampling broke down."""
