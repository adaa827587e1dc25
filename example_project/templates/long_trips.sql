-- @label Long trips
-- @input trips
-- @param minutes: number = 20

-- @output rows
SELECT * FROM {{ trips }} WHERE minutes >= {{ minutes }};

-- @output by_district
SELECT district, count(*) AS trips, max(minutes) AS longest
FROM {{ rows }}
GROUP BY district
ORDER BY district;

-- @test back_the_same_day: warning
SELECT ride_id, ended_at FROM {{ rows }} WHERE ended_at::DATE > day;
