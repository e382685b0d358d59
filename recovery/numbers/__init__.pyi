from .calculator import solve as solve
from .calculator import trace as trace
from .experiment import evaluate as evaluate
from .experiment import train as train
