// Package refuse turns a vetter's conditions into errors.
package refuse

import "errors"

// If returns the reason as an error if the step is wrong, and otherwise nil.
func If(wrong bool, reason string) error {
	if wrong {
		return errors.New(reason)
	}
	return nil
}

// Unless is If for a condition that the step must meet.
func Unless(met bool, reason string) error { return If(!met, reason) }
