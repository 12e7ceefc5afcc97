"""What a project file may say."""
