"""What a person is shown: the report, each lesion's prediction, and the contact sheet."""
