package xdcr

const stateLive = "live"
