type: STRING
# Helm writes this as 1.8e+06.
milliseconds: 1800000
