"""The runners, one per `TaskKind`. `registry` maps each kind to its runner."""
