"""From a footprint and a machine to a verdict. No function here touches the engine."""
