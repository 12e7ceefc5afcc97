node:
  name: alpha
  advertise: alpha:7411
