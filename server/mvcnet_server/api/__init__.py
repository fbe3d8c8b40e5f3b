"""All that knows HTTP: the application, its routes, forms and middleware."""
