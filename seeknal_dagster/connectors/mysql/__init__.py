"""MySQL, MariaDB and StarRocks, through PyMySQL."""
