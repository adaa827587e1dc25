-- @label Write a CSV file
-- @kind export
-- @input rows
-- @param file: destination
COPY {{ rows }} TO {{ file }} (HEADER);
