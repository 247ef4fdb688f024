"""Views, reshaping, joining and splitting."""
