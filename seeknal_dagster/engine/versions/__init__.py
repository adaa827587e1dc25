"""Operations on stored versions: forks, adoption during a promotion, and restores."""
