"""Everything that users see in the browser: thin Streamlit pages over the service layer."""
