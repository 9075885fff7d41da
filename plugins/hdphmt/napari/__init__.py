"""A napari plugin. It calls only the public interface of hdphmt."""
