package target

// Hindrance in a trial's Err is trouble that is neither the scenario's doing nor
// a fault of the server, such as a full disk or a kill from outside. The verdict
// is Error, whatever rule seemed broken, and a campaign makes no finding of it.
type Hindrance struct{ Cause error }

func (h Hindrance) Error() string { return h.Cause.Error() }
func (h Hindrance) Unwrap() error { return h.Cause }
