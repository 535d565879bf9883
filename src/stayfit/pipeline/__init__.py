"""The main job, which joins the methods, and its demo."""
