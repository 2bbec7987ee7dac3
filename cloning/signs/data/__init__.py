"""Traffic-sign data: readers for cropped signs and annotated scenes, class identification, and synthesis."""
