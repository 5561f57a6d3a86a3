"""Model cards and repositories, the parity gate, and scoring an exam with a model."""
