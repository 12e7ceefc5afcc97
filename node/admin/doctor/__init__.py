"""`meshpost doctor`: checks that change nothing, and the fix for whatever they find."""
