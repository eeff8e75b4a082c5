"""Operations that make sense only at a terminal, such as installing or serving."""
